from kernelwatch_airflow.embedded.keeper import main

if __name__ == "__main__":
    raise SystemExit(main())
