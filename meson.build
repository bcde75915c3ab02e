project('tilec', 'c', 'cpp', version: '0.1.0', meson_version: '>=1.0',
  default_options: ['c_std=gnu11', 'warning_level=2', 'buildtype=release', 'b_lundef=false'])

cc = meson.get_compiler('c')
# The evaluator and the simulator round exactly as written, so the C compiler may not fuse their arithmetic.
add_project_arguments('-D_GNU_SOURCE', '-fvisibility=hidden', '-ffp-contract=off', '-Wshadow', '-Wno-missing-field-initializers',
  language: 'c')
root = include_directories('.')
libm = cc.find_library('m')

subdir('ir')
subdir('frontend')
subdir('passes')
subdir('explain')
subdir('backend')
subdir('runtime')
subdir('cli')
# A target lands in the folder of its meson.build, and the program belongs at the top of the build.
cli_deps = [tilec_dep, jansson, libm, dependency('threads')]
tilec = executable('tilec', cli_sources, dependencies: cli_deps,
  install: true, install_rpath: '$ORIGIN/..' / get_option('libdir'))
subdir('python')
install_man('docs/tilec.1')
# For bench/calibrate.py.
shared_module('model', 'bench/model.c', dependencies: [frontend_dep, passes_dep], build_by_default: false)
subdir('tests')
