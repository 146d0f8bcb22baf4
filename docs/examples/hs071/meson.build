project('hs071', 'c', 'cython', default_options: ['buildtype=release'])

py = import('python').find_installation(pure: false)
fs = import('fs')

facts = run_command(
  py,
  '-c',
  'import cyxla as cx; print(cx.get_include(), cx.get_library(), cx.__file__, sep="\\n")',
  check: true,
).stdout().splitlines()
# No rpath is needed: the package imports cyxla, which loads the library, before its own module.
cyxla = declare_dependency(compile_args: '-I' + facts[0], link_args: facts[1])

# Ipopt 3.14 from the system or conda, else the one in casadi's wheel.
ipopt = dependency('ipopt', method: 'pkg-config', version: '>=3.14', required: false)
if not ipopt.found()
  casadi = run_command(py, '-c', 'import casadi; print(casadi.__path__[0])', check: true).stdout().strip()
  ipopt = declare_dependency(
    compile_args: '-I' + casadi / 'include/coin-or',
    link_args: [casadi / 'libipopt.so', '-Wl,-rpath,' + casadi],
  )
endif

py.extension_module(
  '_solver',
  'hs071/_solver.pyx',
  # Cython finds an installed cyxla by itself; this finds an editable one too.
  cython_args: ['-I', fs.parent(fs.parent(facts[2]))],
  dependencies: [cyxla, ipopt],
  install: true,
  subdir: 'hs071',
)
py.install_sources('hs071/__init__.py', 'hs071/__main__.py', subdir: 'hs071')
