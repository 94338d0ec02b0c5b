#include "cli/program.h"

int main(int argc, char** argv) {
  return skytape::run_program("s3train", "Train Skytape's networks", argc, argv);
}
