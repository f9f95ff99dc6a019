# dist.sh runs nfpm in the folder of one platform's archive.
name: binweave
arch: ${ARCH}
version: ${VERSION}
section: database
maintainer: The binweave project
license: Apache-2.0
description: |-
  One ordered binlog from many MySQL nodes
  Merges the binlogs of a multi-master cluster, serves the result to replicas,
  and carries it to other databases.
depends: [passwd]
contents:
  - {src: binweave, dst: /usr/bin/binweave}
  - {src: systemd/*, dst: /usr/lib/systemd/system/}
  - {src: completions/binweave.bash, dst: /usr/share/bash-completion/completions/binweave}
  - {src: completions/binweave.zsh, dst: /usr/share/zsh/vendor-completions/_binweave}
  - {src: completions/binweave.fish, dst: /usr/share/fish/vendor_completions.d/binweave.fish}
  - {src: LICENSE, dst: /usr/share/doc/binweave/copyright}
  - {src: "*.md", dst: /usr/share/doc/binweave/}
  - {src: docs, dst: /usr/share/doc/binweave/docs, type: tree}
  - {src: examples, dst: /usr/share/doc/binweave/examples, type: tree}
scripts:
  postinstall: ../postinst.sh
  preremove: ../prerm.sh
