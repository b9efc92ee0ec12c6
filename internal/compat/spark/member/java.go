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

var (
	//go:embed ExitAgent.java
	agentSource []byte
	//go:embed AllotMaster.java
	masterSource []byte
)

// The classes of those sources.
const (
	agentClass  = "ExitAgent"
	masterClass = "AllotMaster"
)

// janino is the main class of the Java compiler that every Spark includes for its SQL. It is used
// because a node may have no JDK.
const janino = "org.codehaus.commons.compiler.samples.CompilerDemo"

// compile turns sources, by class, into class files in the member's folder.
func (m *member) compile(ctx context.Context, sources map[string][]byte) error {
	// A Spark that was built without Hadoop finds it through SPARK_DIST_CLASSPATH.
	folders := []string{filepath.Join(m.install.Home, "jars")}
	for _, entry := range filepath.SplitList(m.install.Env[classPathVariable]) {
		if folder, all := strings.CutSuffix(entry, "/*"); all {
			folders = append(folders, folder)
		}
	}
	args := []string{janino, "-extdirs", strings.Join(folders, ":"), "-d", m.dir}
	for class, text := range sources {
		path, err := m.write(class+".java", text)
		if err != nil {
			return err
		}
		args = append(args, path)
	}
	compiler := m.command(ctx, "spark-class", args)
	compiler.Env, compiler.Stdout, compiler.Stderr = append(compiler.Env, "JAVA_TOOL_OPTIONS="+daemonOptions), nil, nil
	if output, err := compiler.CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, bytes.TrimSpace(output))
	}
	return nil
}

// buildClasses compiles the driver's classes, and reports whether the master's is among them. That one
// needs Spark 3.4, and an application with a fixed number of executors can do without either.
func (m *member) buildClasses(ctx context.Context, command []string) (ownMaster bool, _ error) {
	if !exists(m.install.Home, "jars", "janino-*.jar") && !m.plan.Dynamic() {
		return false, nil
	}
	err := m.compile(ctx, map[string][]byte{agentClass: agentSource, masterClass: masterSource})
	ownMaster = err == nil
	if err != nil && m.plan.Dynamic() {
		return false, fmt.Errorf("spark.dynamicAllocation.enabled cannot work with the Spark in %s; it needs 3.4 or later: %w", m.install.Home, err)
	} else if err != nil {
		err = m.compile(ctx, map[string][]byte{agentClass: agentSource})
	}
	if err == nil {
		err = m.useExitAgent(command)
	}
	if err != nil && ctx.Err() == nil {
		fmt.Fprintf(os.Stderr, "allot: a thread that outlives the application will keep this job running, "+
			"since the exit agent did not compile: %v\n", err)
	}
	return ownMaster, nil
}

// useExitAgent has the driver's JVM end once the application has finished, whatever threads are left.
func (m *member) useExitAgent(command []string) error {
	class, err := os.ReadFile(filepath.Join(m.dir, agentClass+".class"))
	if err != nil {
		return err
	}
	archive, err := agentJar(class)
	if err != nil {
		return err
	}
	jar, err := m.write("exit-agent.jar", archive)
	if err != nil {
		return err
	}
	option := "-javaagent:" + jar
	if m.plan.Shell != "" || len(command) > 0 && (strings.HasSuffix(command[0], ".py") || strings.EqualFold(filepath.Ext(command[0]), ".r")) {
		option += "=script"
	}
	// Spark's launcher splits its options as a shell would.
	m.install.Env["SPARK_SUBMIT_OPTS"] += ` "` + strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(option) + `"`
	return nil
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
