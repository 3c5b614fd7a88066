"""Makes pytest's items of generator files, CMake libraries and marked tests."""
