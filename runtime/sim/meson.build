# Always optimized: the tests spend most of their time here.
sim_lib = static_library('sim',
  'barrier.c', 'clock.c', 'convert.c', 'copy.c', 'decode.c', 'device.c', 'float.c', 'flow.c', 'integer.c', 'lanes.c',
  'launch.c', 'matrix.c', 'mbarrier.c', 'memory.c', 'mma.c', 'number.c', 'operand.c', 'parse.c', 'race.c', 'report.c',
  'tcgen05.c', 'tensor_map.c', 'tmem.c', 'token.c', 'warp.c', 'wgmma.c',
  dependencies: base_dep, override_options: ['optimization=3'],
  c_args: ['-fno-math-errno', '-fno-trapping-math'])
sim_dep = declare_dependency(link_with: sim_lib, dependencies: base_dep)
