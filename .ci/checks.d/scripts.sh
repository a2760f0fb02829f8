#!/bin/bash
# Lints every shell script, and lints and type-checks every Python one.

with_first_line() {
  git grep -nIE "$1" | sed -n 's/:1:#!.*//p'
}

mapfile -t shell < <({ git ls-files '*.sh' && with_first_line '^#!.*(/| )(ba)?sh$'; } | sort -u)
shellcheck --external-sources "${shell[@]}"

mapfile -t python < <({ git ls-files '*.py' && with_first_line '^#!.*python'; } | sort -u)
for script in "${python[@]}"; do
  ruff check --quiet --no-cache --line-length 120 "$script"
  mypy --strict --no-error-summary --cache-dir "$CI_TOOLS/mypy" "$script"
done
echo "${#shell[@]} shell and ${#python[@]} Python scripts are clean."
