site_name: cyxla
nav:
  - index.md
  - Start: [installation.md, tutorial.md, gallery.md, programs.md]
  - Solvers: [ipopt.md, ocp.md, scip.md, cvode.md, ida.md, sparse.md, pointers.md]
  - Native code: [files.md, c.md, export.md, extension-modules.md, custom-calls.md]
  - Running: [systems.md, plugins.md, explore.md]
  - Evidence: [speed.md, accuracy.md, reliability.md]
  - Inside: [design.md, unrolling.md, compiler.md, file-format.md, contributing.md]
  - api.md
  - glossary.md
validation:
  anchors: warn
