// Package spark reads Spark's settings and file formats into allot's types. It serves two purposes.
//
// For `allot spark-submit`, [Flags] gathers a [Submission], which is checked and sized as an
// [Application]. That becomes a gang ([Application.Roles]), whose members get their settings in a
// [Plan] and are run by package member.
//
// For workers and pools that are configured as Spark's were, it reads resource keys ([Conf.Requests]),
// resources files and the output of discovery scripts ([Listing]).
package spark

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"

	"github.com/magiconair/properties"

	"github.com/allot/allot/internal/base/textfile"
)

// maxFileSize bounds a properties file and a resources file.
const maxFileSize = 16 << 20

// Conf is a set of Spark settings, with no blanks around the values.
type Conf map[string]string

// LoadConf reads the properties file at path, unless path is empty, and then
// the KEY=VALUE overrides, as given to --conf. The last value of a key wins.
func LoadConf(path string, overrides []string) (Conf, error) {
	conf := Conf{}
	if path != "" {
		text, err := textfile.Read(path, maxFileSize)
		if err != nil {
			return nil, fmt.Errorf("properties file: %w", err)
		}
		conf, err = ParseProperties(text)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
	}
	for _, override := range overrides {
		key, value, ok := strings.Cut(override, "=")
		key = strings.TrimSpace(key)
		if !ok || key == "" {
			return nil, fmt.Errorf("--conf %q: write KEY=VALUE", override)
		}
		conf[key] = trimBlanks(value)
	}
	return conf, nil
}

// ParseProperties reads Java's properties format. It expands no ${variable}.
func ParseProperties(text []byte) (Conf, error) {
	loader := properties.Loader{Encoding: properties.UTF8, DisableExpansion: true}
	parsed, err := loader.LoadBytes([]byte(joinLines(string(text))))
	if err != nil {
		return nil, fmt.Errorf("not a Java properties file: %s", strings.TrimPrefix(err.Error(), "properties: "))
	}
	conf := Conf{}
	for key, value := range parsed.Map() {
		conf[key] = trimBlanks(value)
	}
	return conf, nil
}

// Properties returns c as a properties file.
func (c Conf) Properties() ([]byte, error) {
	file := properties.NewProperties()
	file.DisableExpansion = true
	for _, key := range slices.Sorted(maps.Keys(c)) {
		if _, _, err := file.Set(key, c[key]); err != nil {
			return nil, err
		}
	}
	var text bytes.Buffer
	_, err := file.Write(&text, properties.UTF8)
	return text.Bytes(), err
}

// joinLines joins each line that ends in a backslash to the next. The library does that only within a
// value, and only before a lone LF. Blank lines are added so that later lines keep their numbers.
func joinLines(text string) string {
	var joined strings.Builder
	continued := 0
	for line := range strings.SplitSeq(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text)+"\n", "\n") {
		line = strings.TrimLeft(line, " \t\f")
		isComment := continued == 0 && strings.IndexAny(line, "#!") == 0
		if backslashes := len(line) - len(strings.TrimRight(line, `\`)); backslashes%2 == 1 && !isComment {
			joined.WriteString(line[:len(line)-1])
			continued++
			continue
		}
		joined.WriteString(line + strings.Repeat("\n", continued+1))
		continued = 0
	}
	return joined.String()
}

// trimBlanks trims the spaces around a value. Like Spark it keeps line breaks, since a delimiter can be
// one.
func trimBlanks(value string) string {
	return strings.TrimFunc(value, func(r rune) bool { return unicode.IsSpace(r) && r != '\n' && r != '\r' })
}

func (c Conf) has(key string) bool {
	_, ok := c[key]
	return ok
}

// Bool returns the value of key, or fallback if it is not set.
func (c Conf) Bool(key string, fallback bool) (bool, error) {
	return read(c, func(r *reader) bool { return r.boolean(key, fallback) })
}
