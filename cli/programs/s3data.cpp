#include "cli/program.h"

int main(int argc, char** argv) {
  return skytape::run_program("s3data", "Prepare and simulate data for Skytape", argc, argv);
}
