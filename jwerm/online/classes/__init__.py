"""The parts of the pipeline that forecast one of many classes."""
