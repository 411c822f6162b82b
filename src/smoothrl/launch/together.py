"""Training many simulations in this process, on the virtual clock."""

import contextlib
import shutil

from smoothrl.core.errors import InputError, SmoothRLError
from smoothrl.core.head_spec import HeadSpec
from smoothrl.core.imports import LIVE_OBJECT
from smoothrl.core.interfaces import Message
from smoothrl.fleet.foreman import Foreman
from smoothrl.fleet.member import Member
from smoothrl.launch.crew import Crew
from smoothrl.launch.parts import Parts
from smoothrl.launch.roles import Emit, make_inference, make_learner, make_scorer
from smoothrl.robot.job import Job
from smoothrl.robot.orders import Orders
from smoothrl.serve.gatherer import Gatherer
from smoothrl.store.mcap_episode import read_episode
from smoothrl.store.run_folder import RunFolder
from smoothrl.store.spool import Spool

_NAME = "sim"


def launch(job: Job, parts: Parts, emit: Emit) -> None:
    config, run, robots = job.config, job.run, job.config.environment.num_envs
    if config.environment.name.startswith(LIVE_OBJECT) and not callable(parts.env):
        raise InputError("environment.num_envs needs the robot's class, and not an object")
    folder = RunFolder.own(run.path / "spool" / _NAME, config, run.spec())
    spool, orders = Spool(folder), Orders(config, emit, can_wait=False)
    scorer = make_scorer(job, emit) if job.is_scored else None
    learner, foreman = make_learner(job, parts, emit), Foreman(run, orders, emit)
    member = foreman.members[_NAME] = Member(_NAME, _NAME, robots, is_paced=True)
    news: list[Message] = []
    is_ready = False

    def take_in() -> None:
        for parcel in spool.parcels():
            episode = read_episode(parcel.path, observations=False)
            foreman.accept(parcel.recordings, parcel.path, parcel.digest, episode)
            spool.remove(parcel)
            member.held.discard((parcel.recordings, parcel.digest.ticket or 0))

    def between() -> bool:
        nonlocal is_ready
        if not news:
            return False
        for event in news:
            if "spec" in event:
                foreman.admit(HeadSpec.from_message(event["spec"]))
        news.clear()
        is_ready = True
        take_in()
        if scorer:
            scorer.catch_up(job.recordings())
        orders.check()
        while message := foreman.for_learner():
            foreman.from_learner(learner.handle(message))
        crew.tickets.extend(foreman.grant(member, member.held, 2 * robots - len(member.held)))
        return foreman.phase == "done"

    def hear(event: Message) -> None:
        if "spec" in event or "digest" in event:
            news.append(event)
        elif "state" not in event:
            emit(event)

    gatherer = Gatherer(make_inference(job, parts, emit))
    crew = Crew(Job(config, folder, robot=_NAME, heads=run.path), gatherer, hear, can_wait=False)
    try:
        crew.run(parts, between)
    finally:
        gatherer.close()
        with contextlib.suppress(SmoothRLError, OSError):  # or else a resume finds them
            if is_ready:
                take_in()
                shutil.rmtree(folder.path)
                folder.path.parent.rmdir()
