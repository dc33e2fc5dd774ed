name: softverbs
description: Give the later steps of a job an RDMA device, with no card, kernel module or root
branding:
  icon: zap
  color: blue
inputs:
  version:
    description: The release to download, such as 1.0.0. Without one, the action builds its own source with the runner's Go and gcc.
    default: ''
  flags:
    description: Flags for `softverbs env`, such as --profile cx7
    default: ''
  preload:
    description: With false, only the command is installed, for steps that use `softverbs run` or `softverbs check`.
    default: 'true'
runs:
  using: composite
  steps:
    - shell: bash
      run: '"$GITHUB_ACTION_PATH/packaging/action"'
      env:
        INPUT_VERSION: ${{ inputs.version }}
        INPUT_FLAGS: ${{ inputs.flags }}
        INPUT_PRELOAD: ${{ inputs.preload }}
        RELEASES: https://github.com/softverbs/softverbs/releases/download
