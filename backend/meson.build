# LLVM is linked statically and hidden, because hosts such as PyTorch and JAX carry an LLVM of their own.
llvm_config = find_program('llvm-config-22')
llvm_bindir = run_command(llvm_config, '--bindir', check: true).stdout().strip()
llvm_includedir = run_command(llvm_config, '--includedir', check: true).stdout().strip()
llvm_query = [llvm_config, '--link-static', 'nvptx', 'passes']
llvm_link_args = run_command(llvm_query, '--libfiles', check: true).stdout().split()
llvm_link_args += '-Wl,--exclude-libs,' + ':'.join(run_command(llvm_query, '--libnames', check: true).stdout().split())
llvm_link_args += ['-Wl,--gc-sections', '-lz', '-lzstd', '-lstdc++']
if find_program(llvm_bindir / 'ld.lld', required: false).found()
  llvm_link_args += ['-B' + llvm_bindir, '-fuse-ld=lld']
endif
llvm_dep = declare_dependency(compile_args: ['-isystem', llvm_includedir], link_args: llvm_link_args,
  dependencies: [dependency('threads'), libm])

backend_sources = files(
  'args.c',
  'block.c',
  'build.c',
  'compile.c',
  'convert.c',
  'elementwise.c',
  'flow.c',
  'global.c',
  'integer.c',
  'math.c',
  'mma.c',
  'peer.c',
  'reduce.c',
  'reg.c',
  'ring.c',
  'role.c',
  'shared.c',
  'tcgen05.c',
  'tile.c',
  'tma.c',
  'window.c',
)
backend_lib = static_library('backend', backend_sources, dependencies: [ir_dep, llvm_dep])
backend_dep = declare_dependency(link_with: backend_lib, dependencies: [ir_dep, llvm_dep])
