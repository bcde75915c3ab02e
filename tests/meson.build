cmocka = dependency('cmocka', required: false, disabler: true)

foreach name : ['ir_text', 'layout', 'number']
  test(name, executable('test_' + name, 'unit' / name + '.c', dependencies: [cmocka, frontend_dep]))
endforeach
