# Both hooks run the project's own symloss: another version would write other files, and
# definitions may import the project's dependencies.
- id: symloss-generate
  name: symloss generate
  description: Regenerate the kernels and reports that [tool.symloss] describes.
  entry: symloss generate
  language: system
  pass_filenames: false
  always_run: true
- id: symloss-check
  name: symloss generate --check
  description: Fail if generated kernels or reports are stale.
  entry: symloss generate --check
  language: system
  pass_filenames: false
  always_run: true
