# The everyday commands. Building and testing need only Go; .ci/run installs the other tools and runs every check.

SHELL := bash
.SHELLFLAGS := -euo pipefail -c
.PHONY: help build test test-race lint generate check-generated

help: ## List the targets.
	@sed -nE 's/^([a-z-]+):.*## /\1\t/p' Makefile | expand -t 18

build: ## Build the static binary ./allot.
	CGO_ENABLED=0 go build -o allot ./cmd/allot

test: ## Run the tests that need only Go.
	go test ./...

# The packages that import sync or context. The packing study is left out, because it only computes.
concurrent = $(shell go list -f '{{.ImportPath}} {{.Imports}}' ./internal/... | grep -Ew 'sync|context' | cut -d' ' -f1 | grep -v /sim/packing)

test-race: ## Run the concurrent packages' tests under the race detector. Needs a C compiler.
	CGO_ENABLED=1 go test -race -short $(concurrent)

# A cached finding names the file of the checkout that it was made in, and golangci-lint reads that file for
# its nolint comments. Under -trimpath all checkouts would share their findings, so each path has its own cache.
lint: export GOLANGCI_LINT_CACHE = $(CURDIR)/.tools/golangci-lint$(CURDIR)
lint: ## Check the Go, the protobuf and the dashboard's scripts. Needs golangci-lint, buf and tsc.
	go vet -tags integration,hardware ./...
	golangci-lint run
	buf lint
	tsc --project internal/server/web

generate: ## Generate the Go code of the .proto files. Needs buf.
	buf generate

check-generated: ## Check that the generated code and go.mod are current. Needs buf.
	fresh=$$(mktemp -d); trap 'rm -rf "$$fresh"' EXIT; \
	buf generate --output "$$fresh"; \
	files() { (cd "$$1" && find . -name '*.pb.go' -o -name '*.connect.go' | sort); }; \
	diff <(files "$$fresh") <(files .); \
	for file in $$(files .); do diff -u "$$file" "$$fresh/$$file"; done
	go mod tidy -diff
