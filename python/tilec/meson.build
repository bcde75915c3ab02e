package_dir = python.get_install_dir(pure: false) / 'tilec'
installed = {'install': wheel, 'install_dir': package_dir, 'install_tag': 'python-runtime'}
# A wheel's files are copied from the build folder, where they must already look for the library beside themselves.
beside = installed + {'build_rpath': '$ORIGIN', 'install_rpath': '$ORIGIN'}

package = [
  shared_module('_native', extension_sources, name_prefix: '', name_suffix: 'abi3.so',
    dependencies: [tilec_dep, python_dep.partial_dependency(compile_args: true, includes: true)], kwargs: beside),
]
foreach name : [
  '__init__.py',
  '__main__.py',
  '_native.pyi',
  'errors.py',
  'frameworks.py',
  'jax_op.py',
  'kernel.py',
  'places.py',
  'program.py',
  'py.typed',
  'signature.py',
  'torch_op.py',
  'xla.py',
]
  package += import('fs').copyfile(name, kwargs: installed)
endforeach

if wheel
  package += custom_target(input: tilec_lib, output: 'libtilec.so.0',
    command: ['strip', '-o', '@OUTPUT@', '@INPUT@'], kwargs: installed)
  package += executable('tilec', objects: tilec.extract_all_objects(recursive: true), link_args: '-s',
    dependencies: cli_deps, kwargs: beside)
  install_subdir('../../kernels', install_dir: package_dir, install_tag: 'python-runtime')
else
  package += custom_target(output: 'kernels', command: ['cp', '-ruT', meson.project_source_root() / 'kernels', '@OUTPUT@'],
    build_by_default: true, build_always_stale: true)
endif
alias_target('python-package', package)
