def make_step(device):
    model = DistributedDataParallel(MyModel().to(device))
    optimiser = torch.optim.AdamW(model.parameters())

    def step(batch):
        loss = model(**batch)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        return loss

    return step
