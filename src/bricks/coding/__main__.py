from bricks.coding.cli import main

main()
