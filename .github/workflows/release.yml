name: release
on:
  push:
    tags: ['v*']
permissions:
  contents: write
jobs:
  packages:
    runs-on: ubuntu-24.04
    env:
      SOFTVERBS_RELEASE_TOOLS: /opt/release
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - uses: actions/setup-go@v5
        with:
          go-version-file: go.mod
      - uses: mamba-org/setup-micromamba@v2
      - name: Install the tools
        run: |
          sudo env "PATH=$PATH" .ci/install-release
          sudo apt-get install -y ibverbs-utils rdmacm-utils libibverbs-dev librdmacm-dev man-db
      - name: Build and check the packages
        run: make test-install
      - name: Publish them
        run: gh release create "$GITHUB_REF_NAME" --generate-notes dist/*.tar.gz dist/*.deb dist/*.rpm dist/SHA256SUMS
        env:
          GH_TOKEN: ${{ github.token }}
  action:
    needs: packages
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v4
      - run: sudo apt-get update && sudo apt-get install -y ibverbs-utils
      - uses: ./
        with:
          version: ${{ github.ref_name }}
      - run: ibv_devinfo
