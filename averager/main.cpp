#include "averager/command.hpp"

int main(int argc, char** argv) {
  return shardtrain::run_program("shardtrain-averager", argc, argv, shardtrain::averager_command);
}
