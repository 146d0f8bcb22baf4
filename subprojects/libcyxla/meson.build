project(
  'libcyxla',
  'c',
  version: '0.1.0',
  license: 'Apache-2.0',
  meson_version: '>=1.3',
  default_options: ['c_std=c11', 'warning_level=3', 'buildtype=release'],
)

cc = meson.get_compiler('c')
xla_abi_dep = subproject('xla-abi').get_variable('xla_abi_dep')
system_deps = [dependency('dl'), dependency('threads'), cc.find_library('m')]

sources = files(
  'src/arena.c',
  'src/context.c',
  'src/cpu.c',
  'src/direct/binding.c',
  'src/direct/dot.c',
  'src/direct/image.c',
  'src/direct/imports.c',
  'src/direct/load.c',
  'src/direct/run.c',
  'src/direct/sort.c',
  'src/direct/steps.c',
  'src/direct/transpose.c',
  'src/entries.c',
  'src/error.c',
  'src/executable.c',
  'src/ffi/api.c',
  'src/ffi/call.c',
  'src/ffi/plain.c',
  'src/ffi/registry.c',
  'src/file.c',
  'src/lapack/job.c',
  'src/lapack/library.c',
  'src/lapack/routines.c',
  'src/lapack/targets.c',
  'src/load.c',
  'src/machine.c',
  'src/os.c',
  'src/pjrt/client.c',
  'src/pjrt/default_client.c',
  'src/pjrt/handlers.c',
  'src/pjrt/inspect.c',
  'src/pjrt/load.c',
  'src/pjrt/plugin.c',
  'src/pjrt/run.c',
  'src/pointer.c',
  'src/signature.c',
  'src/threads.c',
  'src/thunk.c',
)
private_includes = include_directories('include', 'src')
private_args = ['-DCYXLA_VERSION="@0@"'.format(meson.project_version())]
if 'address' in get_option('b_sanitize')
  private_args += '-DCX_POISON'
endif

# In a wheel the library, its header and its descriptions live inside the Python package.
libdir = get_option('libdir')
includedir = get_option('includedir')
if get_option('in_wheel')
  package = import('python').find_installation(pure: false).get_install_dir() / 'cyxla'
  libdir = package / 'lib'
  includedir = package / 'include'
endif

# A soversion and no version: wheels drop symbolic links, so the one file carries the soname.
# Handlers, fork hooks and plugins outlive any dlclose, hence nodelete.
libcyxla = shared_library(
  'cyxla',
  sources,
  c_args: private_args,
  dependencies: [xla_abi_dep, system_deps],
  gnu_symbol_visibility: 'hidden',
  include_directories: private_includes,
  install: true,
  install_dir: libdir,
  link_args: cc.get_supported_link_arguments('-Wl,-z,nodelete', '-Wl,-Bsymbolic-functions'),
  soversion: '0',
)
libcyxla_static = static_library(
  'cyxla',
  install: true,
  install_dir: libdir,
  objects: libcyxla.extract_all_objects(recursive: false),
)
install_data('include/cyxla.h', 'include/cyxla.hpp', install_dir: includedir, install_tag: 'devel')

cyxla_dep = declare_dependency(link_with: libcyxla, include_directories: 'include')
meson.override_dependency('cyxla', cyxla_dep)
meson.override_dependency(
  'cyxla-static',
  declare_dependency(
    dependencies: system_deps,
    include_directories: 'include',
    link_with: libcyxla_static,
  ),
)

subdir('packaging')
if get_option('tests')
  subdir('tests')
endif
