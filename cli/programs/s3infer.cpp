#include "cli/program.h"

int main(int argc, char** argv) {
  return skytape::run_program("s3infer", "Make sky maps and mass maps", argc, argv);
}
