from pcapflow.cli import main

main(prog_name="pcapflow")
