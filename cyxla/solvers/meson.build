c_compiler = meson.get_compiler('c')
libm = c_compiler.find_library('m', required: false)
# Thread-local data would otherwise need one of MinGW's own DLLs.
is_mingw = host_machine.system() == 'windows' and c_compiler.get_id() == 'gcc'
own_runtime = is_mingw ? ['-static'] : []

# Each module, and the C files that it wraps.
solver_extensions = {
  '_cvode': [],
  '_evaluation': [],
  '_fatrop': [],
  '_ida': [],
  '_integration': [],
  '_ipopt': [],
  '_newton': [],
  '_pointers': [],
  '_scip': ['scip_handler.c', 'tangents.c'],
  '_sundials': [],
  '_vectors': [],
}
foreach name, sources : solver_extensions
  py.extension_module(
    name,
    [name + '.pyx', sources],
    c_args: c_compiler.get_supported_arguments('-fno-plt'),
    cython_args: cython_args,
    dependencies: [cyxla_dep, libm, numpy_dep],
    include_directories: package_includes,
    install: true,
    link_args: has_rpath ? [f'-Wl,-rpath,@origin@/../lib'] : own_runtime,
    subdir: 'cyxla/solvers',
  )
endforeach
