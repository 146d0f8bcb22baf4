numpy_include = meson.get_external_property('numpy-include-dir', '')  # of a cross file
if numpy_include == ''
  found = run_command(py, '-c', 'import numpy; print(numpy.get_include())', check: true)
  numpy_include = found.stdout().strip()
endif
numpy_dep = declare_dependency(
  compile_args: [
    meson.get_compiler('c').get_argument_syntax() == 'msvc' ? '/imsvc' + numpy_include : '-isystem' + numpy_include,
    '-DNPY_NO_DEPRECATED_API=NPY_1_23_API_VERSION',
  ],
)
xla_abi_dep = subproject('xla-abi').get_variable('xla_abi_dep')

# meson-python before 0.22 ignores install_rpath.
origin = host_machine.system() == 'darwin' ? '@loader_path' : '$ORIGIN'
has_rpath = not get_option('system_libcyxla') and host_machine.system() != 'windows'
package_includes = include_directories('.')

cython_args = ['-X', 'freethreading_compatible=True', '-I', meson.project_source_root()]
extensions = {'_runtime': [], '_callbacks': [xla_abi_dep]}
foreach name : ['_batches', '_call', '_converting', '_selecting', '_trees']
  extensions += {name: [numpy_dep]}
endforeach
foreach name, dependencies : extensions
  py.extension_module(
    name,
    name + '.pyx',
    cython_args: cython_args,
    dependencies: [cyxla_dep, dependencies],
    install: true,
    link_args: has_rpath ? [f'-Wl,-rpath,@origin@/lib'] : [],
    subdir: 'cyxla',
  )
endforeach
subdir('solvers')

install_subdir(
  meson.current_source_dir(),
  exclude_files: ['meson.build', 'solvers/meson.build'],
  install_dir: py.get_install_dir() / 'cyxla',
  install_tag: 'python-runtime',
  strip_directory: true,
)
