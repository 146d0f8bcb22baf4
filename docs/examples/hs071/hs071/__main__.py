from hs071 import solve

status, optimum, x = solve()
print(f"status {status}: {optimum:.7f} at {x.round(5)}")
raise SystemExit(status)
