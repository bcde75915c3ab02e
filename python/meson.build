# The package is laid out in the build folder as it is in a wheel, so PYTHONPATH=build/python imports it.
wheel = get_option('wheel')
python = import('python').find_installation('python3', required: wheel, disabler: true)
python_dep = python.dependency(required: wheel, disabler: true)
extension_sources = files('arguments.c', 'native.c')
# An interpreter cannot load a sanitized library.
if python_dep.found() and get_option('b_sanitize') == 'none'
  subdir('tilec')
endif
