name: halide-tune
description: Tune Halide generators and fail on a regression. Pull requests read the baseline; the default branch updates it.

inputs:
  paths:
    description: What to collect, one path on a line. By default, what pytest would.
    default: ""
  device:
    description: cpu, cuda, opencl or auto.
    default: cpu
  baseline:
    description: A git revision to build the earlier code from. By default it comes from the cached store.
    default: ""
  fallback:
    description: The git revision to race when the cached store is gone. With none, such a run fails.
    default: ${{ github.event.pull_request.base.sha || github.event.merge_group.base_sha || github.event.before }}
  update:
    description: Whether to accept this run as the baseline. By default, on a push to the default branch.
    default: ${{ github.event_name == 'push' && github.ref_name == github.event.repository.default_branch }}
  options:
    description: More options for pytest, one on a line.
    default: ""
  name:
    description: Tells this job's cache and artifact from those of other jobs on the same device.
    default: default
  comment:
    description: "Whether to keep one comment on the pull request up to date. It needs the permission pull-requests: write."
    default: "false"
  install:
    description: Whether to pip-install the plugin from the action's own revision.
    default: "true"

runs:
  using: composite
  steps:
    - if: inputs.install == 'true'
      shell: bash
      run: python -m pip install "$GITHUB_ACTION_PATH/../../.."

    - uses: actions/cache/restore@v4
      with:
        path: .halide-tune-ci
        key: halide-tune-${{ inputs.device }}-${{ inputs.name }}--${{ github.run_id }}-${{ github.run_attempt }}
        restore-keys: halide-tune-${{ inputs.device }}-${{ inputs.name }}--

    # Inputs travel as variables, so that no text in them can become a command.
    - shell: bash
      env:
        TUNE_PATHS: ${{ inputs.paths }}
        TUNE_DEVICE: ${{ inputs.device }}
        TUNE_BASELINE: ${{ inputs.baseline }}
        TUNE_FALLBACK: ${{ inputs.fallback }}
        TUNE_UPDATE: ${{ inputs.update }}
        TUNE_OPTIONS: ${{ inputs.options }}
      run: bash "$GITHUB_ACTION_PATH/run.sh"

    - if: ${{ !cancelled() && inputs.comment == 'true' && github.event.pull_request.number }}
      shell: bash
      env:
        TUNE_TOKEN: ${{ github.token }}
        TUNE_PULL_REQUEST: ${{ github.event.pull_request.number }}
        TUNE_JOB: ${{ inputs.device }} ${{ inputs.name }}
      run: python "$GITHUB_ACTION_PATH/comment.py" halide-tune.md

    # The store holds code that later runs will load, so only a run that may move the baseline saves it.
    - if: ${{ !cancelled() && inputs.update == 'true' }}
      uses: actions/cache/save@v4
      with:
        path: .halide-tune-ci
        key: halide-tune-${{ inputs.device }}-${{ inputs.name }}--${{ github.run_id }}-${{ github.run_attempt }}

    - if: ${{ !cancelled() }}
      uses: actions/upload-artifact@v4
      with:
        name: halide-tune-${{ inputs.device }}-${{ inputs.name }}
        path: |
          halide-tune.json
          halide-tune-tracked.json
        if-no-files-found: ignore
        overwrite: true
