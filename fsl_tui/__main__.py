from fsl_tui.cli import main

main()
