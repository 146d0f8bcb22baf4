project('xla-abi', 'c', version: '0.1.0', license: 'Apache-2.0', meson_version: '>=1.3')

xla_abi_dep = declare_dependency(include_directories: 'include')
