from llamalift.cli.main import main

main()
