// Linked into every kernel with `binding: torch`. It makes the library a Python module even if the source only
// has TORCH_LIBRARY, and imports torch first, as such a module expects.
#include <Python.h>

#define TEXT_OF(tokens) #tokens
#define TEXT(macro) TEXT_OF(macro)
#define JOIN(left, right) left##right
#define INIT_OF(module) JOIN(PyInit_, module)

#ifdef IMAGEGATE_OWN_INIT
extern "C" PyObject *IMAGEGATE_OWN_INIT();
#endif

// The `ptx` stage looks for this, since no PTX tells of a change to host code.
extern "C" __attribute__((visibility("default"))) const char imagegate_inputs[] = TEXT(IMAGEGATE_STAMP);

PyMODINIT_FUNC INIT_OF(TORCH_EXTENSION_NAME)() {
  PyObject *torch = PyImport_ImportModule("torch");
  if (!torch) return nullptr;
  Py_DECREF(torch);
#ifdef IMAGEGATE_OWN_INIT
  return IMAGEGATE_OWN_INIT();
#else
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, TEXT(TORCH_EXTENSION_NAME)};
  return PyModuleDef_Init(&definition);
#endif
}
