project(
  'cyxla',
  'c',
  version: '0.2.0',
  license: 'Apache-2.0',
  meson_version: '>=1.3',
  default_options: ['c_std=c11', 'buildtype=release'],
)

python_option = get_option('python')
with_python = python_option.enabled() or (python_option.auto() and not meson.is_subproject())

if host_machine.system() == 'windows'
  add_project_arguments('-D_CRT_SECURE_NO_WARNINGS', language: 'c')
endif

if with_python
  add_languages('cython', native: false)
  py = import('python').find_installation(pure: false)
endif

if get_option('system_libcyxla')
  cyxla_dep = dependency('cyxla', version: '>=' + meson.project_version())
else
  library = subproject('libcyxla', default_options: {'in_wheel': with_python})
  cyxla_dep = library.get_variable('cyxla_dep')
endif

if with_python
  subdir('cyxla')
endif
