package member

import (
	"archive/zip"
	"bytes"
	"context"
	_ "embed"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

//go:embed ExitAgent.java
var agentSource []byte

// janino is the main class of the Java compiler that every Spark includes for its SQL. It is used
// because a node may have no JDK.
const janino = "org.codehaus.commons.compiler.samples.CompilerDemo"

// buildExitAgent returns the JVM option that ends the driver once the application has finished,
// whatever threads are left. It returns nothing for a Spark without a compiler.
func (m *member) buildExitAgent(ctx context.Context, command []string) (option string, err error) {
	if !exists(m.install.Home, "jars", "janino-*.jar") {
		return "", nil
	}
	source, err := m.write("ExitAgent.java", agentSource)
	if err != nil {
		return "", err
	}
	compile := m.command(ctx, "spark-class", []string{janino, "-d", m.dir, source})
	compile.Env, compile.Stdout, compile.Stderr = append(compile.Env, "JAVA_TOOL_OPTIONS="+daemonOptions), nil, nil
	if output, err := compile.CombinedOutput(); err != nil {
		return "", fmt.Errorf("%w: %s", err, bytes.TrimSpace(output))
	}
	class, err := os.ReadFile(filepath.Join(m.dir, "ExitAgent.class"))
	if err != nil {
		return "", err
	}
	archive, err := agentJar(class)
	if err != nil {
		return "", err
	}
	jar, err := m.write("exit-agent.jar", archive)
	option = "-javaagent:" + jar
	if len(command) > 0 && (strings.HasSuffix(command[0], ".py") || strings.EqualFold(filepath.Ext(command[0]), ".r")) {
		option += "=script"
	}
	// Spark's launcher splits its options as a shell would.
	return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(option) + `"`, err
}

func agentJar(class []byte) ([]byte, error) {
	var jar bytes.Buffer
	archive := zip.NewWriter(&jar)
	for name, content := range map[string][]byte{"META-INF/MANIFEST.MF": []byte("Premain-Class: ExitAgent\n"), "ExitAgent.class": class} {
		file, err := archive.Create(name)
		if err != nil {
			return nil, err
		}
		if _, err := file.Write(content); err != nil {
			return nil, err
		}
	}
	err := archive.Close()
	return jar.Bytes(), err
}
