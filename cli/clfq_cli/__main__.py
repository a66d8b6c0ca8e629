from clfq_cli.main import main

main()
