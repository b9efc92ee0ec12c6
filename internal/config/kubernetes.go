package config

// Kubernetes is what a pool's kubernetes block says.
type Kubernetes struct{}

var kubernetesKeys = newKeySet()

func readKubernetes(block value) Kubernetes {
	block.fields(kubernetesKeys)
	return Kubernetes{}
}
