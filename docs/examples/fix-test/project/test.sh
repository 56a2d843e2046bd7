got=$(sh total.sh 3 200 50)
if [ "$got" != 550 ]; then
  echo "FAIL: total.sh 3 200 50 printed $got, want 550"
  exit 1
fi
echo PASS
