package config

import (
	"go.yaml.in/yaml/v4"

	"github.com/allot/allot/internal/config/yamlkeys"
	"github.com/allot/allot/internal/files/blob/s3"
)

// readStorage reads a bucket's URL, or a mapping that has it as url.
func readStorage(v yamlkeys.Value) (s s3.Settings) {
	if v.Node.Kind != yaml.MappingNode {
		return s3.Settings{Location: yamlkeys.Parse(v, s3.ParseLocation)}
	}
	table := yamlkeys.Table{
		yamlkeys.Parsed("url", &s.Location, s3.ParseLocation),
		yamlkeys.Parsed("endpoint", &s.Endpoint, s3.ParseEndpoint),
		yamlkeys.Into("region", &s.Region, yamlkeys.Value.Word),
		yamlkeys.Into("credentials_file", &s.CredentialsFile, yamlkeys.Value.AbsoluteFile),
		yamlkeys.Into("role", &s.Role, yamlkeys.Value.Boolean),
	}
	given := v.Fields(table.Keys())
	table.Read(given)
	switch {
	case !given.Has("url"):
		v.Failf("storage takes a url, such as s3://BUCKET/PREFIX")
	case s.Role && s.CredentialsFile != "":
		v.Failf("storage takes either role or credentials_file")
	}
	return s
}
