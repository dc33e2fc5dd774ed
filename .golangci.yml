version: "2"
linters:
  default: standard
  enable: [depguard, errorlint, misspell, nolintlint, unconvert]
  exclusions:
    presets: [std-error-handling]
  settings:
    # Imports point down the table in docs/architecture.md. A package name that ends in $ leaves out
    # the packages beneath it.
    depguard:
      rules:
        formats:
          files: ["**/internal/wire/**", "**/internal/mr/t10dif/*.go", "**/internal/verbs/*.go", "**/internal/device/stats/*.go", "!$test"]
          allow:
            - $gostd
            - golang.org/x/sys/cpu
            - github.com/softverbs/softverbs/internal/wire
            - github.com/softverbs/softverbs/internal/mr/dma
            - github.com/softverbs/softverbs/internal/verbs/errs
        protocol:
          files: ["**/internal/transport/*.go", "**/internal/cm/*.go", "!$test"]
          deny:
            - {pkg: os, desc: protocol code does no I/O}
            - {pkg: golang.org/x/sys, desc: protocol code does no I/O}
            - {pkg: github.com/softverbs/softverbs/internal/link/, desc: protocol code knows no particular link}
            - {pkg: github.com/softverbs/softverbs/internal/fault, desc: protocol code knows no particular link}
            - {pkg: github.com/softverbs/softverbs/internal/device$, desc: the device runs the protocol code}
        beneath-the-transport:
          files:
            - "**/internal/link/**"
            - "**/internal/fault/netem/*.go"
            - "**/internal/fault/sim/*.go"
            - "**/internal/mr/**"
            - "**/internal/nvme/**"
            - "!**/internal/nvme/offload/*.go"
            - "**/internal/sys/**"
            - "!$test"
          deny:
            - {pkg: github.com/softverbs/softverbs/internal/transport, desc: this knows no QP state}
            - {pkg: github.com/softverbs/softverbs/internal/cm, desc: this knows no connection}
            - {pkg: github.com/softverbs/softverbs/internal/device$, desc: the device lies above}
            - {pkg: github.com/softverbs/softverbs/rdma, desc: the public packages lie above}
        device:
          files: ["**/internal/device/*.go", "**/internal/nvme/offload/*.go", "!$test"]
          deny:
            - {pkg: github.com/softverbs/softverbs/rdma, desc: the public packages lie above}
            - {pkg: github.com/softverbs/softverbs/internal/device/config, desc: package rdma depends on x/sys alone}
        public:
          files: ["**/rdma/*.go", "**/rdmatest/*.go", "!$test"]
          allow: [$gostd, golang.org/x/sys, github.com/softverbs/softverbs]
        nvmf:
          files: ["**/nvmf/*.go", "!$test"]
          deny:
            - {pkg: github.com/softverbs/softverbs/internal/device$, desc: nvmf is written on the public verbs}
            - {pkg: github.com/softverbs/softverbs/internal/transport, desc: nvmf is written on the public verbs}
            - {pkg: github.com/softverbs/softverbs/internal/device/bridge, desc: nvmf is written on the public verbs}
formatters:
  enable: [gofmt]
