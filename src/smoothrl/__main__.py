from smoothrl.cli.main import main

main()
