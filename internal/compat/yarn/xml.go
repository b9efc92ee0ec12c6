package yarn

import (
	"bytes"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"strings"

	"golang.org/x/text/encoding/htmlindex"
)

// Bounds on a file together with all that it includes.
const (
	MaxFileSize = 16 << 20
	maxIncludes = 100
)

// property is one setting of a Hadoop configuration.
type property struct {
	name  string
	value string // not trimmed: one space is a meaningful ACL
	where string // "file:line"
	final bool
	used  bool

	standsFor string // if it is in a template that is in use, the queue's key that it gives
}

// configuration holds the properties of a file and of those it includes.
type configuration struct {
	properties []*property // in the order of their first mention
	byName     map[string]*property
	warnings   []string

	read     func(path string) ([]byte, error)
	size     int
	includes int
}

// element is a <property>, whose parts may be attributes or children.
type element struct {
	NameAttr  string    `xml:"name,attr"`
	ValueAttr string    `xml:"value,attr"`
	FinalAttr string    `xml:"final,attr"`
	Name      *lineText `xml:"name"`
	Value     *lineText `xml:"value"`
	Final     *lineText `xml:"final"`
}

// lineText is the text of an element, and the line on which the element opens.
type lineText struct {
	text string
	line int
}

// UnmarshalXML implements xml.Unmarshaler.
func (t *lineText) UnmarshalXML(d *xml.Decoder, start xml.StartElement) error {
	t.line, _ = d.InputPos()
	return d.DecodeElement(&t.text, &start)
}

func (t *lineText) or(attribute string) string {
	if t == nil {
		return attribute
	}
	return t.text
}

// document is one XML file that is being read.
type document struct {
	*xml.Decoder
	path string
}

func (d document) where() string {
	line, _ := d.InputPos()
	return fmt.Sprintf("%s:%d", d.path, line)
}

func (d document) malformed(err error) error {
	if syntax, ok := errors.AsType[*xml.SyntaxError](err); ok {
		return fmt.Errorf("%s:%d: malformed XML: %s", d.path, syntax.Line, syntax.Msg)
	}
	return fmt.Errorf("%s: malformed XML: %w", d.where(), err)
}

func decodeCharset(label string, input io.Reader) (io.Reader, error) {
	if strings.HasPrefix(strings.ToLower(label), "utf-16") {
		return input, nil // the text had a byte-order mark, so it is UTF-8 already
	}
	encoding, err := htmlindex.Get(label)
	if err != nil {
		return nil, err
	}
	return encoding.NewDecoder().Reader(input), nil
}

// parse adds the properties of one file.
func (c *configuration) parse(path string, text []byte) error {
	c.size += len(text)
	if c.size > MaxFileSize {
		return fmt.Errorf("%s: the file and those it includes are larger than the limit of %d MiB", path, MaxFileSize>>20)
	}
	d := document{xml.NewDecoder(bytes.NewReader(text)), path}
	d.CharsetReader = decodeCharset
	rooted := false
	for {
		token, err := d.Token()
		switch {
		case errors.Is(err, io.EOF) && rooted:
			return nil
		case errors.Is(err, io.EOF):
			return d.malformed(errors.New("there is no <configuration> element"))
		case err != nil:
			return d.malformed(err)
		}
		switch token := token.(type) {
		case xml.CharData:
			if len(bytes.TrimSpace(token)) > 0 {
				return d.malformed(errors.New("there is text outside <configuration>"))
			}
		case xml.StartElement:
			if rooted {
				return d.malformed(fmt.Errorf("<%s> follows the end of the document", token.Name.Local))
			}
			// An included file may be a lone property.
			if name := token.Name.Local; name != "configuration" && (name != "property" || c.includes == 0) {
				return fmt.Errorf("%s: a capacity-scheduler.xml holds <configuration>, not <%s>", d.where(), name)
			}
			rooted = true
			if err := c.parseElement(d, token); err != nil {
				return err
			}
		}
	}
}

// parseElement adds the properties at any depth in an element that has just opened.
func (c *configuration) parseElement(d document, start xml.StartElement) error {
	var token xml.Token = start
	for depth := 0; ; {
		var err error
		switch token := token.(type) {
		case xml.EndElement:
			depth--
		case xml.StartElement:
			switch token.Name.Local {
			case "property":
				err = c.parseProperty(d, token)
			case "include":
				err = c.parseInclude(d, token)
			default:
				depth++
			}
		}
		if err != nil || depth == 0 {
			return err
		}
		token, err = d.Token()
		if err != nil {
			return d.malformed(err)
		}
	}
}

func (c *configuration) parseProperty(d document, start xml.StartElement) error {
	where := d.where()
	var e element
	if err := d.DecodeElement(&e, &start); err != nil {
		return d.malformed(err)
	}
	if e.Name != nil {
		where = fmt.Sprintf("%s:%d", d.path, e.Name.line)
	}
	p := &property{
		name: strings.TrimSpace(e.Name.or(e.NameAttr)), value: e.Value.or(e.ValueAttr),
		final: e.Final.or(e.FinalAttr) == "true", where: where,
	}
	earlier := c.byName[p.name]
	switch {
	case p.name == "":
		c.warnAt(where, "a property without a name is ignored")
	case e.Value == nil && e.ValueAttr == "":
		c.warn(p, "ignored, since it has no <value>")
	case p.value == "":
	case earlier == nil:
		c.byName[p.name] = p
		c.properties = append(c.properties, p)
	case earlier.final && p.value != earlier.value:
		c.warn(p, "ignored, since it is final at %s", earlier.where)
	case !earlier.final:
		if p.value != earlier.value {
			c.warn(p, "replaces the value at %s", earlier.where)
		}
		*earlier = *p
	}
	return nil
}

// parseInclude splices in the file that an <xi:include> names, or its <xi:fallback>.
func (c *configuration) parseInclude(d document, start xml.StartElement) error {
	where, href := d.where(), ""
	for _, attribute := range start.Attr {
		if attribute.Name.Local == "href" {
			href = strings.TrimPrefix(attribute.Value, "file://")
		}
	}
	c.includes++
	if c.includes > maxIncludes {
		return fmt.Errorf("%s: there are more than %d includes, which is the limit: does a file include itself?", where, maxIncludes)
	}
	if href == "" || strings.Contains(href, "://") {
		return fmt.Errorf("%s: an include's href must be the path of a file, not %q", where, href)
	}
	if !filepath.IsAbs(href) {
		href = filepath.Join(filepath.Dir(d.path), href)
	}
	text, unread := c.read(href)
	if unread == nil {
		if err := c.parse(href, text); err != nil {
			return err
		}
	}
	for {
		token, err := d.Token()
		if err != nil {
			return d.malformed(err)
		}
		switch token := token.(type) {
		case xml.EndElement:
			if unread != nil {
				return fmt.Errorf("%s: include: %w", where, unread)
			}
			return nil
		case xml.StartElement:
			if token.Name.Local == "fallback" && errors.Is(unread, fs.ErrNotExist) {
				unread = nil
				if err := c.parseElement(d, token); err != nil {
					return err
				}
			} else if err := d.Skip(); err != nil {
				return d.malformed(err)
			}
		}
	}
}
