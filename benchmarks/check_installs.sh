#!/usr/bin/env bash
# Install the package in each way that users do, outside the checkout, and fit with it.
#
#     bash benchmarks/check_installs.sh wheel|sdist|git|read-only|lowest [python]
#
# "lowest" pins each dependency to its lowest declared version. It installs what is committed.
set -euo pipefail
way=$1 python=${2:-python3}
checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'chmod -R u+w "$scratch"; rm -rf "$scratch"' EXIT
cd "$scratch"
git clone -q "$checkout" source
"$python" -m venv env
install() { env/bin/pip install -q "$@"; }

case $way in
git) install "git+file://$checkout" ;;
lowest) install ./source $(sed -n '/^install_requires/,/^$/s/^ *\(.*\)>=/\1==/p' source/setup.cfg) ;;
sdist) install build && env/bin/python -m build --sdist source >/dev/null && install source/dist/* ;;
wheel | read-only) env/bin/pip wheel -q --no-deps -w dist ./source && install dist/* ;;
*) echo "Unknown way: $way" >&2 && exit 2 ;;
esac
cp source/examples/quickstart.py .
rm -rf source
test -f env/lib/*/site-packages/sm_killed/py.typed

run=(env/bin/python -W error quickstart.py)
if [ "$way" = read-only ]; then
    # No folder to cache in. Root ignores permissions unless it gives that power up.
    chmod -R a-w "$scratch"
    run=(env HOME="$scratch" "${run[@]}")
    [ "$(id -u)" != 0 ] || run=(setpriv --bounding-set=-dac_override "${run[@]}")
fi
"${run[@]}" | grep -c "Converged: *yes" | grep -qx 2
echo "$way, $(env/bin/python -V): both models fit"
