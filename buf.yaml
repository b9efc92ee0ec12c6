version: v2
modules:
  - path: api
    lint:
      use: [STANDARD]
  - path: internal
    lint:
      use: [BASIC]
      except: [PACKAGE_DIRECTORY_MATCH]
