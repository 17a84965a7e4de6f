name: triton-san
description: Finds memory faults and races in Triton kernels, with no GPU
inputs:
  command:
    description: The shell command that launches the kernels, such as `pytest tests`
    required: true
  tool:
    description: asan, tsan or all
    default: all
  options:
    description: Options for triton-san, quoted as in a shell. `[tool.triton-san]` in pyproject.toml applies too
    default: ""
  sarif:
    description: Where the SARIF report goes
    default: triton-san.sarif
  upload:
    description: "Whether to send that report to code scanning, which needs `security-events: write`"
    default: "false"
  category:
    description: What keeps this upload apart from those of other jobs. By default, `triton-san/` and the tool
    default: ""
  wheel:
    description: The path or address of a wheel of triton-san. Without it, one is built from this action's source
    default: ""
outputs:
  status:
    description: triton-san's exit status
    value: ${{ steps.check.outputs.status }}
runs:
  using: composite
  # Inputs reach the script as variables, so that their text is never pasted into it.
  steps:
    - id: source
      if: inputs.wheel == ''
      shell: bash
      run: '"$GITHUB_ACTION_PATH/scripts/action.sh" describe'
    - id: cache
      if: inputs.wheel == ''
      uses: actions/cache/restore@v4
      with:
        path: ${{ runner.temp }}/triton-san-wheel
        key: ${{ steps.source.outputs.key }}
    - shell: bash
      run: '"$GITHUB_ACTION_PATH/scripts/action.sh" install'
      env:
        WHEEL: ${{ inputs.wheel }}
    # Saved now, because a job that findings fail would save nothing at its end.
    - if: inputs.wheel == '' && steps.cache.outputs.cache-hit != 'true'
      uses: actions/cache/save@v4
      with:
        path: ${{ runner.temp }}/triton-san-wheel
        key: ${{ steps.source.outputs.key }}
    - id: check
      shell: bash
      run: '"$GITHUB_ACTION_PATH/scripts/action.sh" check'
      env:
        TRITON_SAN_COMMAND: ${{ inputs.command }}
        TRITON_SAN_TOOL: ${{ inputs.tool }}
        TRITON_SAN_OPTIONS: ${{ inputs.options }}
        TRITON_SAN_SARIF: ${{ inputs.sarif }}
    - if: ${{ !cancelled() && inputs.upload == 'true' && steps.check.outputs.has-sarif == 'true' }}
      uses: github/codeql-action/upload-sarif@v4
      with:
        sarif_file: ${{ inputs.sarif }}
        category: ${{ inputs.category || format('triton-san/{0}', inputs.tool == 'all' && 'asan+tsan' || inputs.tool) }}
