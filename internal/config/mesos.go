package config

// Mesos is what a pool's mesos block says.
type Mesos struct{}

var mesosKeys = newKeySet()

func readMesos(block value) Mesos {
	block.fields(mesosKeys)
	return Mesos{}
}
