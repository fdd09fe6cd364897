import sys

from sweep.driver.drive import main

main(sys.argv[1:])
