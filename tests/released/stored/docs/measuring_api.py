import feedbench

result = feedbench.run("loader.py:build", gpus=4, step_time=0.12, set={"size": 224})
print(result.status, result.metrics.step_s)
result.save("result.json")
