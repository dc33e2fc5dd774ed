# The .deb and the .rpm. `make package` runs nfpm in the tree that packaging/install has staged.
name: softverbs
arch: ${ARCH}
version: ${VERSION}
version_schema: none
maintainer: ${MAINTAINER}
license: Apache-2.0
section: net
priority: optional
description: |-
  RDMA with no card, kernel module or root
  A RoCEv2 stack in user space that runs unmodified libibverbs and librdmacm
  programs, checks them for misuse, and injects faults.
overrides:
  deb:
    depends: [libc6 (>= 2.28)]
    suggests: [ibverbs-utils, rdmacm-utils, perftest]
  rpm:
    depends: [glibc >= 2.28]
    suggests: [libibverbs-utils, librdmacm-utils, perftest]
contents:
  - {src: bin/softverbs, dst: /usr/bin/softverbs}
  - {src: include/softverbs.h, dst: /usr/include/softverbs.h}
  - {src: lib/softverbs, dst: /usr/lib/softverbs, type: tree}
  - {src: share/cmake/softverbs, dst: /usr/share/cmake/softverbs, type: tree}
  - {src: share/pkgconfig/softverbs.pc, dst: /usr/share/pkgconfig/softverbs.pc}
  - {src: share/doc/softverbs, dst: /usr/share/doc/softverbs, type: tree}
  - {src: share/doc/softverbs/LICENSE, dst: /usr/share/doc/softverbs/copyright, packager: deb}
  - {src: share/man/man1/*, dst: /usr/share/man/man1/}
  - {src: share/bash-completion/completions/softverbs, dst: /usr/share/bash-completion/completions/softverbs}
  - {src: share/fish/vendor_completions.d/softverbs.fish, dst: /usr/share/fish/vendor_completions.d/softverbs.fish}
  - {src: share/zsh/site-functions/_softverbs, dst: /usr/share/zsh/vendor-completions/_softverbs, packager: deb}
  - {src: share/zsh/site-functions/_softverbs, dst: /usr/share/zsh/site-functions/_softverbs, packager: rpm}
