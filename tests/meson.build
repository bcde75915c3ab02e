cmocka = dependency('cmocka', required: false, disabler: true)

foreach name : ['frontend', 'ir_text', 'layout', 'number']
  test(name, executable('test_' + name, 'unit' / name + '.c', dependencies: [cmocka, frontend_dep]))
endforeach
test('passes', executable('test_passes', 'unit/passes.c', dependencies: [cmocka, frontend_dep, passes_dep]))

# Fuzzers, which need Clang.
if cc.get_id() == 'clang'
  executable('fuzz_text', 'fuzz/text.c', dependencies: frontend_dep, link_args: '-fsanitize=fuzzer',
    build_by_default: false)
  executable('fuzz_tensor_files', 'fuzz/tensor_files.c', tensor_file_sources, dependencies: [tilec_dep, jansson, libm],
    link_args: '-fsanitize=fuzzer', build_by_default: false)
endif

executable('run_ptx', 'run_ptx.c', dependencies: sim_dep)

test('runtime', executable('test_runtime', 'unit/runtime.c', dependencies: [cmocka, base_dep, tilec_dep]))
test('description', executable('test_description', 'unit/description.c', dependencies: [cmocka, base_dep, tilec_dep]))
subdir('runtime')
