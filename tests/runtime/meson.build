# The programs that tests/test_runtime.py runs.
mock_cuda = shared_library('cuda', 'mock_cuda.c', soversion: 1, dependencies: [sim_dep, cuda_dep, dependency('threads')],
  include_directories: root)
executable('scenarios', 'scenarios.c', link_with: mock_cuda, dependencies: [tilec_dep, cuda_dep, dependency('threads')])
executable('run_bundle', 'run_bundle.c', dependencies: loader_dep)
executable('bench_launch', files('../../bench/launch.c'), link_with: mock_cuda, dependencies: [tilec_dep, cuda_dep])

# A second build of the library, so the test that needs it asks for it.
stress_args = ['-DNDEBUG', '-DTILEC_VERSION="stress"', '-fsanitize=thread']
foreach function : ['malloc', 'calloc', 'aligned_alloc', 'posix_memalign', 'free']
  stress_args += '-D@0@=test_@0@'.format(function)
endforeach
stress_lib = static_library('stress', files('../../ir/base.c', '../../ir/diagnostic.c'), ir_sources, frontend_sources,
  lexer, grammar, passes_sources, explain_sources, backend_sources, launch_sources, compiler_sources,
  c_args: stress_args, dependencies: [cuda_dep, llvm_dep], include_directories: root,
  override_options: ['optimization=0', 'debug=false'], build_by_default: false)
# The evaluator is linked as it is: it picks its loops at load time, before ThreadSanitizer has started.
executable('stress', 'stress.c', link_whole: stress_lib, link_with: eval_lib,
  dependencies: [sim_dep, llvm_dep, dependency('dl')],
  include_directories: public_headers, c_args: '-fsanitize=thread', link_args: '-fsanitize=thread',
  build_by_default: false)
