project(
  'libcyxla',
  'c',
  version: '0.2.0',
  license: 'Apache-2.0',
  meson_version: '>=1.3',
  default_options: ['c_std=c11', 'warning_level=3', 'buildtype=release'],
)

cc = meson.get_compiler('c')
xla_abi_dep = subproject('xla-abi').get_variable('xla_abi_dep')
system = host_machine.system()
cpu = host_machine.cpu_family()
if f'@system@ @cpu@' not in ['linux x86_64', 'linux aarch64', 'windows x86_64', 'darwin aarch64']
  error(
    f'libcyxla does not run on @system@ with @cpu@.',
    'It needs Linux on x86-64 or aarch64, Windows on x86-64, or macOS on arm64.',
  )
elif cc.get_id() == 'msvc'
  error(
    'MSVC can use libcyxla, but cannot build it.',
    'Add "C++ Clang tools for Windows" in the Visual Studio Installer, and set CC=clang-cl.',
  )
endif
system_deps = system == 'windows' ? [] : [dependency('dl'), dependency('threads'), cc.find_library('m')]

sources = files(
  'src/arena.c',
  'src/context.c',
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
sources += {
  'linux': files('src/os/linux.c', 'src/os/posix.c'),
  'darwin': files('src/os/macos.c', 'src/os/posix.c'),
  'windows': files('src/os/windows.c', 'src/os/windows_imports.c'),
}[system]
sources += cpu == 'x86_64' ? files('src/x86_features.c') : files('src/direct/x18.c')
private_includes = include_directories('include', 'src')
private_args = ['-DCYXLA_BUILDING', '-DCYXLA_VERSION="@0@"'.format(meson.project_version())]
link_args = []
if system == 'linux'
  # Handlers, fork hooks and plugins outlive any dlclose. macOS keeps a library of thread-local data.
  link_args = cc.get_supported_link_arguments('-Wl,-z,nodelete', '-Wl,-Bsymbolic-functions')
elif system == 'darwin'
  private_args += ['-DCX_SYSTEM_OWNS_X18', '-DCX_PACKS_STACK_ARGUMENTS']
else
  private_args += ['-D_WIN32_WINNT=0x0A00', '-D_CRT_SECURE_NO_WARNINGS']
  if cc.get_id() == 'gcc'
    # Windows promises this. Untold, GCC 12 crashes on a function that calls both conventions.
    private_args += '-mincoming-stack-boundary=4'
    link_args = ['-static']  # or it needs MinGW's own DLLs
  endif
endif
if 'address' in get_option('b_sanitize')
  private_args += '-DCX_POISON'
endif

# In a wheel the library, its header and its descriptions live inside the Python package.
libdir = get_option('libdir')
dlldir = system == 'windows' ? get_option('bindir') : libdir
includedir = get_option('includedir')
if get_option('in_wheel')
  package = import('python').find_installation(pure: false).get_install_dir() / 'cyxla'
  libdir = package / 'lib'
  dlldir = libdir
  includedir = package / 'include'
endif

# Meson tells this to Apple's linker by itself.
needs_name = system == 'darwin' and cc.get_linker_id() == 'ld.zigcc'
own_name = needs_name ? '-Wl,-install_name,@rpath/libcyxla.0.dylib' : []

# A soversion and no version: wheels drop symbolic links, so the one file carries the soname.
libcyxla = shared_library(
  'cyxla',
  sources,
  c_args: private_args,
  dependencies: [xla_abi_dep, system_deps],
  gnu_symbol_visibility: 'hidden',
  include_directories: private_includes,
  install: true,
  link_args: [link_args, own_name],
  name_prefix: system == 'windows' ? '' : 'lib',
  soversion: '0',
  kwargs: get_option('in_wheel') ? {'install_dir': libdir} : {},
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
