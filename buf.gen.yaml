version: v2
plugins:
  - local: [go, tool, protoc-gen-go]
    out: .
    opt: module=github.com/allot/allot
  - local: [go, tool, protoc-gen-connect-go]
    out: .
    opt: [module=github.com/allot/allot, simple, package_suffix]
