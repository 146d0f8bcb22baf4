# Meson's own generators write a fixed prefix. These find everything relative to themselves, so
# they also work from a wheel, a conda package, or a prefix that was moved.
fs = import('fs')
prefix = get_option('prefix')
shared = fs.name(libcyxla.full_path())
is_windows = system == 'windows'
import_library = cc.get_argument_syntax() == 'msvc' ? 'cyxla.lib' : 'cyxla.dll.a'
facts = {
  'VERSION': meson.project_version(),
  'LIB_TO_INCLUDE': get_option('in_wheel') ? '../include' : fs.as_posix(
    fs.relative_to(prefix / includedir, prefix / libdir),
  ),
  'LIB_TO_SHARED': dlldir == libdir ? shared : fs.as_posix(
    fs.relative_to(prefix / dlldir / shared, prefix / libdir),
  ),
  'SONAME': system == 'darwin' ? '@rpath' / shared : shared,
  'LINKED': is_windows ? import_library : shared,
  'RPATH': is_windows ? '' : ' -Wl,-rpath,${libdir}',
  'SYSTEM_FLAGS': system == 'linux' ? ' -ldl -lm -pthread' : '',
  'SYSTEM_LIBRARIES': system == 'linux' ? 'dl;m;pthread' : '',
}
foreach name, folder : {
  'cyxla.pc': 'pkgconfig',
  'cyxla-static.pc': 'pkgconfig',
  'cyxlaConfig.cmake': 'cmake/cyxla',
  'cyxlaConfigVersion.cmake': 'cmake/cyxla',
}
  configure_file(
    input: name + '.in',
    output: name,
    configuration: facts,
    install_dir: libdir / folder,
    install_tag: 'devel',
  )
endforeach
